"""The operators that are for text, against ONNX Runtime."""

import itertools

import numpy as np

from contrib_cases import contrib_node
from reference_cases import check_cases, one_node
from text_cases import strings, words

TEXTS = ["The quick, brown fox;  it's 42.", "", "  ", " Ärger im  Büro\tΞέφως ", "a,b,,c,", "日本語 🙂 x\ny"]


def test_concatenating_splitting_and_matching(tmp_path):
    random = np.random.default_rng(1)
    shapes = [((), ()), ((5,), ()), ((3, 1), (4,)), ((2, 1, 3), (2, 4, 1)), ((0, 3), (1,))]
    cases = [one_node("StringConcat", words(random, *a), words(random, *b)) for a, b in shapes]
    inputs = [strings(TEXTS).reshape(2, 3), strings("a b"), strings(["", ""]), words(random, 0, 2)]
    for texts, delimiter, most in itertools.product(
        inputs, [None, "", " ", ",", "  ", "ü"], [None, 0, 2, -1]
    ):
        cases.append(one_node("StringSplit", texts, outputs=2, delimiter=delimiter, maxsplit=most))
    for texts, pattern in itertools.product(inputs, ["", r"\s*", ".*,", r"(?i)[\pL\s]+", "a|a b", "(?s).*y"]):
        cases.append(one_node("RegexFullMatch", texts, pattern=pattern))
    check_cases(tmp_path, cases)


def test_normalizing(tmp_path):
    texts = strings(["The", "the", "ÄRGER", "ärger", "Straße", "İ\u0131Ii", "ΣΟΦΌΣ", "ǅ Ⱥ ɐ 𐐀", "", "🙂"])
    choices = itertools.product(
        ["NONE", "LOWER", "UPPER"], [0, 1], [None, ["the", "Ärger", ""], list(texts)], ["C", "C.UTF-8"]
    )
    cases = [
        one_node(
            "StringNormalizer",
            texts.reshape(1, -1) if number % 3 else texts,
            case_change_action=change,
            is_case_sensitive=sensitive,
            stopwords=stop_words,
            locale=locale,
        )
        for number, (change, sensitive, stop_words, locale) in enumerate(choices)
    ]
    every_letter = strings(["".join(map(chr, [*range(1, 0xD800), *range(0xE000, 0x20000)]))])
    for change in ("LOWER", "UPPER"):
        cases.append(one_node("StringNormalizer", every_letter, case_change_action=change, locale="C.UTF-8"))
    check_cases(tmp_path, cases)


def test_a_locale_need_not_be_installed(tmp_path):
    def changed(text, change, locale, expected):
        attributes = {"case_change_action": change, "locale": locale}
        return one_node("StringNormalizer", strings([text]), expected=[strings([expected])], **attributes)

    cases = [
        changed("ÉI", "LOWER", None, "éi"),
        changed("éi", "UPPER", "fr_FR.UTF-8", "ÉI"),
        changed("ÉI", "LOWER", "tr_TR.UTF-8", "é\u0131"),
        changed("éi", "UPPER", "tr_TR.UTF-8", "É\u0130"),
    ]
    check_cases(tmp_path, cases)


def tokenizer(texts, mark=0, mincharnum=1, **options):
    return contrib_node("Tokenizer", texts, mark=mark, mincharnum=mincharnum, pad_value="#", **options)


def test_tokenizing(tmp_path):
    expressions = ["[a-zA-Z0-9_]+", r"\b\w\w+\b", r"\pL*", "a|a,b", r"^.", r"\S\S?"]
    separators = [[" "], [" ", ",", r"\."], [r"\s+", "[,;]"], [" *"], ["b|br", "ü"], ["^.", "o"]]
    modes = [{"tokenexp": text} for text in expressions] + [{"separators": some} for some in separators]
    cases = [
        tokenizer(strings(TEXTS).reshape(shape), mark, least, **mode)
        for mode, (shape, mark, least) in itertools.product(modes, [(6, 0, 1), ((2, 3), 1, 1), (6, 1, 3)])
    ]
    empty = [strings(["", ""]), *(np.empty(shape, object) for shape in [0, (2, 0), (0, 2)])]
    modes = [{"tokenexp": "."}, {"separators": [""]}, {"separators": [" "], "tokenexp": "a"}]
    for texts, mode, mark in itertools.product([strings(TEXTS), *empty], modes, [0, 1]):
        cases.append(tokenizer(texts, mark, **mode))
    check_cases(tmp_path, cases)


def draw_vectorizer(random):
    longest = int(random.integers(1, 5))
    pool, starts, count = [], [], 0
    for length in range(1, longest + 1):
        ngrams = list(itertools.product(range(3), repeat=length))
        chosen = random.permutation(ngrams)[: random.integers(length == longest, 7)]
        starts.append(len(pool))
        pool += chosen.ravel().tolist()
        count += len(chosen)
    shape = [(17,), (3, 11), (1, 1), (0,), (2, 0), (2, 40)][random.integers(6)]
    tokens = random.integers(4, size=shape)
    kind = random.choice(["int32", "int64", "object"])
    names = strings(["", "a", "été", "other"])
    least = int(random.integers(1, longest + 1))
    case = one_node(
        "TfIdfVectorizer",
        names[tokens] if kind == "object" else tokens.astype(kind),
        mode=str(random.choice(["TF", "IDF", "TFIDF"])),
        min_gram_length=least,
        max_gram_length=int(random.integers(least, longest + 1)),
        max_skip_count=int(random.choice([0, 0, 1, 3, 50])),
        ngram_counts=starts,
        ngram_indexes=random.integers(count + 2, size=count).tolist(),
        weights=random.uniform(-1, 2, count).tolist() if random.integers(3) else None,
        **({"pool_strings": list(names[pool])} if kind == "object" else {"pool_int64s": pool}),
    )
    case.tolerance = {"rtol": 0, "atol": 0}
    return case


def test_counting_ngrams(tmp_path):
    random = np.random.default_rng(2)
    check_cases(tmp_path, [draw_vectorizer(random) for _ in range(150)])


def test_hashing(tmp_path):
    random = np.random.default_rng(3)
    inputs = [words(random, 4, 10), strings(["abcdefghi"[:size] for size in range(10)]), words(random, 0)]
    inputs += [random.uniform(0, 1e9, (2, 3)).astype(dtype) for dtype in ("i4", "u4", "i8", "u8", "f4", "f8")]
    options = [{}, {"positive": 0, "seed": 42}, {"positive": 1, "seed": -1}]
    cases = [contrib_node("MurmurHash3", keys, **some) for keys, some in itertools.product(inputs, options)]
    for case in cases:
        case.tolerance = {"rtol": 0, "atol": 0}
    check_cases(tmp_path, cases)


def test_errors_name_their_cause(tmp_path):
    text, number = strings(["a", "b"]), np.array([1, 2])

    def vectorizer(expected, tokens=number, **changes):
        lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
        pool = {"mode": "TF", "ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [1, 2]}
        return one_node("TfIdfVectorizer", tokens, expected=expected, **(lengths | pool | changes))

    cases = [
        one_node("StringConcat", text, number, expected="the second input"),
        one_node("StringConcat", text, strings(["a", "b", "c"]), expected="broadcast"),
        one_node("StringSplit", number, outputs=2, expected="the input"),
        one_node("RegexFullMatch", text, pattern="(a", expected="pattern '(a' is not an RE2 expression"),
        one_node("StringNormalizer", text.reshape(2, 1), expected="must be [C] or [1,C]"),
        one_node("StringNormalizer", text, case_change_action="TITLE", expected="TITLE"),
        one_node("StringNormalizer", text, stopwords=[b"\xc0\x80"], expected="stop word is not valid UTF-8"),
        tokenizer(text, expected="it needs separators or a tokenexp"),
        tokenizer(text, separators=["["], expected="separator '[' is not an RE2 expression"),
        tokenizer(text, mincharnum=0, tokenexp="a", expected="mincharnum"),
        tokenizer(text, mincharnum=2, tokenexp=".", expected="each token is one character"),
        tokenizer(text.reshape(1, 1, 2), tokenexp="a", expected="must be [C] or [N,C]"),
        contrib_node("MurmurHash3", number.astype("i1"), expected="the input"),
        vectorizer("must be [C] or [N,C]", np.array(1)),
        vectorizer("the 1-gram at 1 is in the pool twice", pool_int64s=[1, 1]),
        vectorizer("ngram_indexes has 1 entries", ngram_indexes=[0]),
        vectorizer("ngram_indexes holds -1", ngram_indexes=[0, -1]),
        vectorizer("does not fit a pool of 2 tokens", ngram_counts=[0, 1]),
        vectorizer("does not fit a pool of 2 tokens", ngram_counts=[0, 5]),
        vectorizer("ngram_counts has 1 entries", max_gram_length=2),
        vectorizer("1 weights for 2", weights=[1.0]),
        vectorizer("it needs pool_strings or pool_int64s", pool_int64s=None),
    ]
    for malformed in (b"\x80", b"a\xe6\x97", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"):
        case = tokenizer(text, tokenexp=".", constants=[0], expected="element 1 of the input is not valid")
        case.model.graph.initializer[0].string_data[1] = malformed
        cases.append(case)
    check_cases(tmp_path, cases)
