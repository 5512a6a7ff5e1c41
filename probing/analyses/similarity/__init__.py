"""Compare the layers of two models by RSA and CKA."""

from probing.analyses.registration import Command, Registration

REGISTRATION = Registration(
    analysis="probing.analyses.similarity.analysis.Similarity",
    command=Command(
        "similarity",
        "compare two models layer by layer, by RSA and CKA",
        settings="probing.analyses.similarity.settings.SimilaritySettings",
        required=("other.path=.",),
        has_module=True,
    ),
    example="other.path=${model.path} text=sample tokens=50",
)
