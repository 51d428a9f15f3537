"""One numbering and spelling of a model's tokens and outputs, and the tokenizer that goes with it."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rasp_anchor.errors import import_extra
from rasp_anchor.language.values import Value, identity, show
from rasp_anchor.model.model import Model


class Lexicon:
    """A class of transformers has one list of ids for inputs and logits, where a `Model` has two.

    Tokens keep their ids. An output shares the id of the token that is the same, or failing that reads the
    same, as the number 1 and the text "1" do. Any other output gets an id after them all.

    Attributes:
        words: the spelling of each id.
        special: BOS, or in a model without one a padding token. `special_id` is its id.
        output_ids: the id that stands for each of the model's logits.
    """

    def __init__(self, model: Model) -> None:
        self.has_bos = model.architecture.bos
        values, output_places = _numbered(model.vocab, model.readout.values)
        words = _spell(values, typed=len(model.vocab))

        self.special = _unused("bos" if self.has_bos else "pad", words)
        self.words = [self.special, *words] if self.has_bos else list(words)
        self.output_ids: list[int] = [place + self.has_bos for place in output_places]
        if model.readout.numerical:  # logit 0 is the number
            self.output_ids.insert(0, len(self.words))
            self.words.append(_unused("number", words))
        self._only_outputs = self.words[self.has_bos + len(model.vocab) :]
        if not self.has_bos:
            self.words.append(self.special)
        self.special_id = self.words.index(self.special)

    def tokenizer_files(self, longest: int) -> dict[str, str]:
        """The files of a tokenizer that splits at white space and adds BOS, for up to `longest` ids.

        A word that is no input token gets an id that the model lacks, so that running it raises an error. The
        tokenizer itself must not raise, as TransformerLens tries a word on it.
        """
        library = import_extra("tokenizers", "hub")
        stray = _unused("unk", self.words)
        ids = {word: index for index, word in enumerate([*self.words, stray])}
        tokenizer = library.Tokenizer(library.models.WordLevel(ids, unk_token=stray))
        if self._only_outputs:  # they must be in its vocabulary to be decoded, but their embeddings are zeros
            any_of_them = "|".join(map(re.escape, self._only_outputs))
            whole_word = library.Regex(rf"(?<!\S)(?:{any_of_them})(?!\S)")
            tokenizer.normalizer = library.normalizers.Replace(whole_word, stray)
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


def _numbered(tokens: Sequence[Value], outputs: Sequence[Value]) -> tuple[list[Value], list[int]]:
    """The tokens followed by the outputs that need an id of their own, and the place of each output."""
    values = list(tokens)
    places = {identity(token): place for place, token in enumerate(tokens)}
    output_identities = set(map(identity, outputs))
    unshared = {
        show(token): places[identity(token)] for token in tokens if identity(token) not in output_identities
    }
    for output in outputs:
        if identity(output) in places:
            continue
        if show(output) in unshared:
            places[identity(output)] = unshared.pop(show(output))
        else:
            places[identity(output)] = len(values)
            values.append(output)
    return values, [places[identity(output)] for output in outputs]


def _spell(values: Sequence[Value], typed: int) -> list[str]:
    """A different word for each value. The first `typed` are typed as input, so they hold no white space.

    Where a token and an output would be spelt alike, it is the token that keeps the plain spelling.
    """
    texts = [show(value) for value in values]
    uses = Counter(texts)
    typed_uses = Counter(texts[:typed])
    words: dict[str, None] = {}  # an ordered set
    for index, (value, text) in enumerate(zip(values, texts, strict=True)):
        is_ambiguous = (typed_uses if index < typed else uses)[text] > 1
        needs_quotes = not text or (isinstance(value, str) and is_ambiguous)  # tells "1" from 1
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
