"""The vocabulary that `train` learns, against the trainer of `tokenizers` 0.23."""

import json
from pydoc_data.topics import topics

from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from glasschat.engine.training.vocabulary import learn_vocabulary

END = "<|endoftext|>"


@given(
    st.lists(st.text("aab  's\n1²é猫.-]\u0301🙂", max_size=80), max_size=4), st.integers(257, 320)
)
@example([topics["specialnames"], topics["types"]], 2000)
def test_the_same_merges_are_learned(texts, size):
    reference = Tokenizer(models.BPE())
    reference.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    reference.train_from_iterator(texts, trainer)
    expected = json.loads(reference.to_str())
    learned = json.loads(learn_vocabulary(texts, size, END).to_str())
    assert learned["model"]["merges"] == expected["model"]["merges"]
    assert learned["model"]["vocab"] == expected["model"]["vocab"]
    assert learned["added_tokens"] == expected["added_tokens"]
