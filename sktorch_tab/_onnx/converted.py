"""Any other step, through skl2onnx. Each is tried on made-up rows before it is trusted."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import KNNImputer
from sklearn.utils import get_tags

from .._data.matrix import to_numpy
from .graph import OPSETS
from .inputs import Cell, Inputs, cells_of

TYPES = {np.float64: DoubleTensorType, np.float32: FloatTensorType, object: StringTensorType}
N_TRIAL_ROWS = 32
# A token pattern for whole words of some least length, such as scikit-learn's default.
WHOLE_WORDS = re.compile(r"(?:\(\?u\))?(\\b|)((?:\\w)+\+)\1")
# Python's \w. The runtime's own knows only ASCII.
WORD_CHARACTER = r"[\p{L}\p{N}_]"


def add_converted(inputs: Inputs, cells: list[Cell], name: str, step: Any) -> list[Cell]:
    """In float64 if the converter can, and otherwise in float32."""
    graph, is_text = inputs.graph, isinstance(step, CountVectorizer)
    for dtype in [object] if is_text else [np.float64, np.float32]:
        try:
            model, width, keeps_nan = _convert(step, len(cells), dtype)
        # skl2onnx, the runtime and the step itself each fail in their own ways.
        except Exception as error:
            failure = error
            continue
        x = inputs.text(cells[0]) if is_text else graph.cast(inputs.numbers_for(step, cells), dtype)
        result = graph.cast(graph("Reshape", graph.include(model, x), [-1, width]), np.float64)
        if dtype is np.float32:
            inputs.remarks.append(f"The step {name!r} is computed in float32.")
        if keeps_nan:
            result = graph("Where", graph("IsNaN", x), np.nan, result)
        return cells_of(result, width)
    raise ValueError(
        f"The step {name!r} ({type(step).__name__}) cannot be exported to ONNX. Export the steps "
        f"after it alone, and apply it before the graph. The converter says: {failure}"
    ) from failure


def _convert(step: Any, n_columns: int, dtype: Any) -> tuple[onnx.ModelProto, int, bool]:
    """The graph, its width, and whether missing cells stay so, which some converters forget."""
    options = {id(step): _text_options(step)} if dtype is object else None
    types = [("x", TYPES[dtype]([None, n_columns]))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = convert_sklearn(step, initial_types=types, target_opset=OPSETS, options=options)
        if dtype is object:
            given = rows = _documents(step)
        else:
            rows = _numbers(step, n_columns).astype(dtype)
            given = _as_fitted(step, rows)
        expected = to_numpy(step.transform(given))
    actual = run(model, {"x": rows.reshape(len(rows), -1)})[-1].reshape(expected.shape)
    keeps_nan = pd.isna(rows).any() and np.array_equal(pd.isna(rows), np.isnan(expected))
    actual = np.where(np.isnan(rows), np.nan, actual) if keeps_nan else actual
    if not np.allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True):
        raise ValueError(
            "its graph does not give the step's own results. For a vectorizer, that happens with "
            "sublinear_tf, with stop words beside n-grams, and with some letters beyond ASCII."
            if dtype is object
            else "its graph does not give the step's own results."
        )
    return model, expected.shape[1], bool(keeps_nan)


def _text_options(step: Any) -> dict[str, Any]:
    words = step.analyzer == "word" and WHOLE_WORDS.fullmatch(step.token_pattern or "")
    pattern = words[2].replace(r"\w", WORD_CHARACTER) if words else None
    # skl2onnx's own locale is not on every machine.
    return {"locale": "C.UTF-8", "tokenexp": pattern}


def run(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failure is raised, and need not be printed too
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def _as_fitted(step: Any, rows: np.ndarray) -> Any:
    names = getattr(step, "feature_names_in_", None)
    return rows.astype(float) if names is None else pd.DataFrame(rows, columns=names, dtype=float)


def _numbers(step: Any, n_columns: int) -> np.ndarray:
    """Rows around zero, and around the training rows if the step shows where those were."""
    rng, tags = np.random.default_rng(0), get_tags(step).input_tags
    rows = rng.lognormal(size=(N_TRIAL_ROWS, n_columns))
    if not tags.positive_only:
        rows *= rng.choice([-1, 1], rows.shape)
    # Converters go wrong at ties and at zero.
    rows[: N_TRIAL_ROWS // 4], rows[0] = rows[: N_TRIAL_ROWS // 4].round(), 0
    if isinstance(step, KNNImputer):
        means = to_numpy(step.transform(_as_fitted(step, np.full((1, n_columns), np.nan))))
        rows = np.vstack([rows, rows + means[:, :n_columns]])
    else:
        with suppress(AttributeError):  # of a step that has no inverse
            n_outputs = len(step.get_feature_names_out())
            outputs = rng.normal(size=(N_TRIAL_ROWS, n_outputs))
            rows = np.vstack([rows, to_numpy(step.inverse_transform(outputs))])
    return np.where(tags.allow_nan & (rng.random(rows.shape) < 0.1), np.nan, rows)


def _documents(step: Any) -> np.ndarray:
    """Every known term: repeated, in capitals, and with stop words and accents around it."""
    terms = np.random.default_rng(0).permutation(sorted(step.vocabulary_))
    parts = [
        " ".join(part).split() for part in np.array_split(terms, min(N_TRIAL_ROWS, len(terms)))
    ]
    stop_word = max(step.get_stop_words() or ["a"])
    accent = "\N{LATIN SMALL LETTER E WITH ACUTE}"
    joints = [" ", ", a ", f" {stop_word} ", f"{accent} "]
    texts = [joint.join(words + 2 * words[:1]) for words in parts for joint in joints]
    texts.append(" ".join([*terms[:N_TRIAL_ROWS], *2 * [terms[0]]]))
    texts.append(terms[0] + accent)
    return np.array([*texts, *(text.upper() + "!" for text in texts[:: len(joints)])], object)
