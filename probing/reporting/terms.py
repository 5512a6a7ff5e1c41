"""The terms that a report uses, each with the explanation that its page gives at the first use."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """A term that an engineer who has never read about probing may not know."""

    name: str
    meaning: str
    pattern: str = ""
    """A regular expression for the words that use it. By default, its name or the plural."""

    def occurs_in(self, text: str) -> bool:
        """Tell whether the text has the term as whole words, in any letter case."""
        pattern = self.pattern or f"{re.escape(self.name)}s?"
        return re.search(rf"(?<![\w-])({pattern})(?![\w-])", text, re.IGNORECASE) is not None


_MODELS = (
    Term("base", "The model before fine-tuning, with which the others are compared."),
    Term(
        "layer",
        "A depth at which the model is read. Layer 0 is the output of the embeddings, and layer K "
        "that of transformer block K.",
    ),
    Term(
        "block",
        "One transformer block, with its attention and its MLP. They count from 1, and block 0 "
        "stands for the embeddings.",
    ),
    Term(
        "probe",
        "A small classifier that is trained to predict a label from a frozen model's activations "
        "(hidden states). The higher it scores, the more clearly the model holds that information.",
    ),
    Term("activations", "The vectors that a layer gives, one for each token."),
    Term(
        "reverting",
        "Resetting some blocks of the tuned model to the base's weights.",
        "revert(s|ed|ing)?",
    ),
)
_SCORES = (
    Term("F1", "A score that balances precision and recall. 100% means no mistakes."),
    Term(
        "AUROC",
        "The chance that a positive example scores higher than a negative one. Guessing gives 50%.",
    ),
    Term("UUAS", "The share of the links in the true syntax trees that the probe finds."),
    Term("root accuracy", "The share of sentences whose main word the probe finds."),
    Term("LAS", "The share of words that a parser links to the right word, with the right label."),
    Term("UAS", "The share of words that a parser links to the right word."),
    Term("Spearman", "The correlation between predicted and true ranks. 100% is a perfect order."),
    Term("R²", "The share of the labels' variance that the probe predicts. The mean gives 0."),
    Term("MCC", "The correlation between predicted and true labels. Guessing gives 0."),
    Term("recall", "The share of the texts that should be flagged which are."),
    Term("false positive", "A text that is flagged by mistake."),
    Term("log-odds", "The logarithm of p / (1 − p). It is 0 where both labels are equally likely."),
    Term("points", "Percentage points: from 90% to 88% is 2 points."),
    Term(
        "bits per token",
        "The unit of a language model's loss (cross-entropy in base 2). Lower is better, and 0.1 "
        "bits more raise the perplexity by 7%.",
        "bits (per|a) token|(masked-LM|next-token) bits",
    ),
    Term(
        "KL divergence",
        "How far two models' predicted probabilities differ, in bits. It is 0 if they are equal.",
        "KL",
    ),
    Term("agreement", "The share of predictions that stay the same."),
    Term(
        "RSA",
        "Representational similarity analysis. It asks whether tokens whose activations are alike "
        "in one model are alike in the other too. 1 means unchanged, and 0 unrelated.",
    ),
    Term(
        "CKA",
        "Centred kernel alignment, which measures how alike two models' activations are on the "
        "same tokens. 1 means unchanged, and 0 unrelated. Its debiased form suits small samples.",
    ),
    Term(
        "Procrustes",
        "The rotation that best maps one model's activations onto the other's. The distance is "
        "what differs after it.",
    ),
    Term(
        "SVCCA, PWCCA",
        "Two measures of how well one model's activations can be predicted linearly from the "
        "other's.",
        "SVCCA|PWCCA",
    ),
    Term("neighbour overlap", "The share of a token's nearest neighbours that both models have."),
    Term(
        "codelength",
        "The bits that it takes to transmit the labels with a probe that learns as it goes "
        "(minimum description length, MDL). Fewer bits mean that the labels are easier to learn.",
        "codelengths?|MDL",
    ),
    Term("selectivity", "A probe's score on the real labels, minus that on random ones."),
)
_STATISTICS = (
    Term(
        "95% interval",
        "The range in which the true value lies with 95% confidence, given that only so many "
        "examples were tested. If that of a change includes 0, the change may be chance.",
        "intervals?|95% confidence",
    ),
    Term("paired", "Both models were scored on the same examples, which narrows the interval."),
    Term(
        "Holm's correction",
        "A stricter test for when many comparisons are made, so that luck passes none of them.",
    ),
    Term(
        "seed",
        "The random start of a probe's training. Another seed gives a slightly different score.",
    ),
    Term(
        "dev, test",
        "Two held-out parts of the data. Dev, the validation split, chooses a probe's layer and "
        "settings. Test gives the final score.",
        "dev|test split",
    ),
    Term(
        "target", "One thing that has a label: a word, a span of words, a pair of spans or a text."
    ),
)
_BASELINES = (
    Term(
        "baseline",
        "The score of a simple stand-in, which a probe must beat to say anything about the model. "
        "A probe's lead is how far it lies above that.",
    ),
    Term("majority", "The baseline that always answers with the commonest label."),
    Term("bag of words", "The baseline that sees only which words a text has."),
    Term("length", "As a baseline, a guess from a text's length alone.", r"length \d+\.\d"),
    Term("linear chain", "The baseline that links each word to the next."),
    Term("lexical", "A probe on the word embeddings alone, which hold no context."),
    Term("random encoder", "The same architecture with random weights.", "random[ _]encoder"),
    Term(
        "control edits",
        "A random edit of the same size, and one that is fitted to shuffled labels. They show how "
        "much any such edit does.",
        "control edits?",
    ),
)
_METHODS = (
    Term("layer mode", "Which of a model's layers a probe reads."),
    Term("top", "The probe reads the last layer.", "(?<=[,/] )top"),
    Term(
        "mix",
        "The probe reads a learned weighted sum of all layers.",
        "mix of layers|(?<=[,/] )mix",
    ),
    Term("layerwise", "Each layer gets a probe of its own."),
    Term("ridge", "A linear probe that is fitted by ridge regression."),
    Term("logistic", "A linear probe that is fitted by logistic regression."),
    Term(
        "repair",
        "A search for a version of the tuned model that forgets less. It scales back or reverts "
        "parts of the change in the weights, and trains nothing.",
    ),
    Term("edge probe", "A probe that labels a word, a span of words, a pair of spans or a text."),
    Term("tree probe", "A probe that reads a sentence's syntax tree from its words' activations."),
    Term("refitted", "A new probe is trained on the changed model, in place of the base's probe."),
    Term("general text", "Text that has nothing to do with the tuning, by default from Wikipedia."),
    Term(
        "minimal pair",
        'Two sentences that differ in one point of grammar, such as "The cats sleep" and "The cats '
        'sleeps". A model should find the good one likelier. A paradigm is one such point.',
    ),
    Term(
        "role",
        "Whose part of a conversation a token is: the system's, the user's, the assistant's, or "
        "that of the chat template, which marks where the turns begin and end.",
        "(by|each) role|template('s)? tokens",
    ),
)
_DATA = (
    Term("pos", "Parts of speech, such as noun and verb.", "pos"),
    Term("constituents", "The types of phrases, such as noun phrase.", "constituents|phrase types"),
    Term("dependencies", "Grammatical links between words, such as subject and object."),
    Term("entities", "What a phrase names, such as a person or a place.", "entities|entity types"),
    Term("srl", "Semantic roles: who does what to whom.", "srl|semantic roles"),
    Term("coref", "Coreference: whether two phrases name the same thing.", "coref(erence)?"),
    Term(
        "spr", "Semantic proto-roles, such as whether someone acts on purpose.", "spr|proto-roles"
    ),
    Term("relations", "How two nouns are related, such as cause and effect."),
    Term("nli", "Whether one sentence entails or contradicts another.", "nli"),
    Term("tree_distance", "How many links of the syntax tree lie between two words."),
    Term("tree_depth", "How many links lie between a word and the root of the syntax tree."),
    Term("ewt", "The English Web Treebank: blogs, emails, reviews and other web text.", "ewt"),
    Term("Self-Instruct", "An open set of instructions with replies.", "self[_-]instruct"),
)
TERMS = (*_MODELS, *_SCORES, *_STATISTICS, *_BASELINES, *_METHODS, *_DATA)


class Glossary:
    """Follows a page from top to bottom, and knows which terms it has yet to explain."""

    def __init__(self) -> None:
        self._unexplained = list(TERMS)

    def first_used_in(self, text: str, is_hidden: bool = False) -> list[Term]:
        """Return the terms to explain beside this text.

        A reader may never open a hidden text, so its terms are explained again at their next use.
        """
        terms = [term for term in self._unexplained if term.occurs_in(text)]
        if not is_hidden:
            self._unexplained = [term for term in self._unexplained if term not in terms]
        return terms
