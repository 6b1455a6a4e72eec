"""Which tests `pytest -m quick` runs: some of every part, with no download and no llama.cpp."""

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
    "test_a_chat_goes_on_edited_and_is_set_beside_the_unedited_reply",
    "test_a_diff_lists_the_largest_first",
    "test_a_long_source_and_reply_match_transformers",
    "test_a_real_model_calls_a_tool_and_uses_its_result",
    "test_a_runaway_or_broken_template_is_stopped",
    "test_a_second_process_compiles_nothing_and_imports_no_torch",
    "test_a_sweep_of_a_long_text_has_the_bits_of_whole_runs",
    "test_an_interrupted_run_resumes_to_the_same_adapter",
    "test_any_steps_undos_picks_and_branches_equal_an_uncached_pass",
    "test_each_instruction_set_matches_the_reference",
    "test_every_instruction_set_compiles_for_its_target",
    "test_every_letter_and_digit_is_drawn_at_any_width_whole_or_in_pieces",
    "test_mxfp4_experts_match_transformers",
    "test_no_edits_branches_and_saves_lose_any_of_a_text",
    "test_no_value_of_any_field_is_a_500",
    "test_quantised_models_stay_close",
    "test_real_models_match_transformers",
    "test_sample_i_is_the_lone_reply_for_seed_plus_i",
    "test_the_app_shows_only_what_a_server_applies_and_lists_its_models",
}


def quick_tests(items):
    """Of a test that has parameters, only the first case."""
    files = {f"tests/{part}/test_{name}.py" for part in FILES for name in FILES[part].split()}
    chosen = {}
    for item in items:
        file = item.nodeid.partition("::")[0]
        is_slow = item.originalname in LEFT_OUT or SLOW_FIXTURES.intersection(item.fixturenames)
        if file in files and not is_slow:
            chosen.setdefault((file, item.originalname), item)
    return chosen.values()
