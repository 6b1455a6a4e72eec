"""Which tests `pytest -m quick` runs: some of every part, with no download and no llama.cpp."""

from collections import Counter

MOST_CASES = 2  # of a test that has parameters
SLOW_FIXTURES = {"smol", "smol_reference", "llama_tool"}
FILES = {
    "engine": """
        api causes chat_ids edits encoder_decoders encoders engine_death families fine_tuning
        generation guessing inspection kernels machine model_list options runner sampling scheduler
        server_mocks text thoughts tool_calls training_data vector_language
    """,
    "server": "api guards",
    "tui": """
        commands daily_use graphs heat_maps inspect_commands markdown message_view messages
        remembered reopening saving session shell_conversations snapshots storage store_sharing
        unsure why_and_edits
    """,
    "weights": """
        adapters checkpoints gguf_architectures gguf_layouts names ollama ollama_templates
        published_configs stored_forms tokenizer_files
    """,
}
# These download a model, or take seconds.
LEFT_OUT = {
    "test_a_diff_lists_the_largest_first",
    "test_a_second_process_compiles_nothing_and_imports_no_torch",
    "test_any_steps_undos_picks_and_branches_equal_an_uncached_pass",
    "test_each_instruction_set_matches_the_reference",
    "test_every_instruction_set_compiles_for_its_target",
    "test_every_letter_and_digit_is_drawn_at_any_width_whole_or_in_pieces",
    "test_no_value_of_any_field_is_a_500",
    "test_quantised_models_stay_close",
    "test_real_models_match_transformers",
}


def quick_files():
    """From the project's root."""
    return {f"tests/{part}/test_{name}.py" for part in FILES for name in FILES[part].split()}


def quick_tests(items):
    files = quick_files()
    cases = Counter()
    for item in items:
        file = item.nodeid.partition("::")[0]
        name = item.originalname
        cases[file, name] += 1
        is_slow = name in LEFT_OUT or SLOW_FIXTURES.intersection(item.fixturenames)
        if file in files and cases[file, name] <= MOST_CASES and not is_slow:
            yield item
