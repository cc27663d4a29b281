"""Parse domain names: their words, the role that they imply, and their sort order."""

import re

_WORDS_BY_ROLE = {
    "train": ("train", "training", "trainval", "trainset"),
    "val": ("val", "valid", "validation", "validate", "valset", "dev"),
    "test": ("test", "testing", "testset", "eval", "evaluation", "holdout"),
    "adapt": ("adapt", "adaptation", "unlabelled", "unlabeled"),
}
_ROLE_BY_WORD = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words}


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words and numbers: `night_Test2` and `nightTest2` both give night, test, 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def infer_role(path: str) -> str | None:
    """Return the role in the last component of `path` that names exactly one. `train_test/north` has none."""
    for component in reversed(path.split("/")):
        roles = {_ROLE_BY_WORD[word] for word in split_words(component) if word in _ROLE_BY_WORD}
        if "adapt" in roles:
            return "adapt"
        if roles in ({"train", "val"}, {"val", "test"}):  # train_val, test-dev
            return "train" if "train" in roles else "test"
        if len(roles) == 1:
            return roles.pop()
    return None


def remove_role_words(name: str) -> tuple[str, ...]:
    """Return the words of `name` that do not name a role."""
    return tuple(word for word in split_words(name) if word not in _ROLE_BY_WORD)
