"""One numbering and spelling of a model's tokens and outputs, and the tokenizer that goes with it."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rasp_anchor.errors import import_extra
from rasp_anchor.language.values import Interner, Value, show
from rasp_anchor.model.model import Model


class Lexicon:
    """A class of transformers has one list of ids for inputs and logits, where a `Model` has two.

    Tokens keep their ids. An output shares the id of the same token, or else gets one after them all.

    Attributes:
        words: the spelling of each id.
        special: BOS, or in a model without one a padding token. `special_id` is its id.
        output_ids: the id that stands for each of the model's logits.
    """

    def __init__(self, model: Model) -> None:
        self.has_bos = model.architecture.bos
        interner = Interner()
        interner.codes(model.vocab)  # numbered first, so that they keep their order
        output_places = interner.codes(model.readout.values)
        words = _spell(interner.values, typed=len(model.vocab))

        self.special = _unused("bos" if self.has_bos else "pad", words)
        self.words = [self.special, *words] if self.has_bos else list(words)
        self.output_ids: list[int] = (output_places + self.has_bos).tolist()
        if model.readout.numerical:  # logit 0 is the number
            self.output_ids.insert(0, len(self.words))
            self.words.append(_unused("number", words))
        if not self.has_bos:
            self.words.append(self.special)
        self.special_id = self.words.index(self.special)

    def tokenizer_files(self, longest: int) -> dict[str, str]:
        """The files of a tokenizer that splits at white space and adds BOS, for up to `longest` ids.

        An unknown word gets an id that the model lacks, so that running it raises an error. The tokenizer
        itself must not raise, as TransformerLens tries a word on it.
        """
        library = import_extra("tokenizers", "hub")
        stray = _unused("unk", self.words)
        ids = {word: index for index, word in enumerate([*self.words, stray])}
        tokenizer = library.Tokenizer(library.models.WordLevel(ids, unk_token=stray))
        tokenizer.pre_tokenizer = library.pre_tokenizers.WhitespaceSplit()
        tokenizer.add_special_tokens([self.special])
        if self.has_bos:
            tokenizer.post_processor = library.processors.TemplateProcessing(
                single=f"{self.special} $A", special_tokens=[(self.special, self.special_id)]
            )
        settings: dict[str, Any] = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": longest,
            "model_input_names": ["input_ids", "attention_mask"],
            "padding_side": "right",
            "clean_up_tokenization_spaces": False,
            **dict.fromkeys(("bos_token", "eos_token", "pad_token"), self.special),
        }
        return {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps(settings, indent=2)}


def _spell(values: Sequence[Value], typed: int) -> list[str]:
    """A different word for each value. The first `typed` are typed as input, so they hold no white space."""
    texts = [show(value) for value in values]
    uses = Counter(texts)
    words: dict[str, None] = {}  # an ordered set
    for index, (value, text) in enumerate(zip(values, texts, strict=True)):
        needs_quotes = not text or (isinstance(value, str) and uses[text] > 1)  # tells "1" from 1
        word = repr(value) if needs_quotes else text
        if index < typed:
            word = "".join("␣" if letter.isspace() else letter for letter in word)
        # A changed spelling must not take the plain spelling of a later value either.
        while word in words or (word != text and word in uses):
            word += "'"
        words[word] = None
    return list(words)


def _unused(name: str, words: Sequence[str]) -> str:
    """A special token is matched even inside a word, so no word may contain it."""
    word = f"<{name}>"
    while any(word in other for other in words):
        word = f"<{word}>"
    return word
