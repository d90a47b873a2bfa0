"""optimum_questions.py MODEL_FOLDER: finds answers in paragraphs, through a pipeline of transformers."""

import itertools
import sys

import numpy as np
from optimum.onnxruntime import ORTModelForQuestionAnswering
from transformers import AutoTokenizer, Pipeline, pipeline

from applications.measuring import measure
from applications.texts import paragraphs

QUESTIONS = ["What is raised?", "What does it return?", "When is it called?", "What is defined here?"]

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])


def load() -> Pipeline:
    model = ORTModelForQuestionAnswering.from_pretrained(sys.argv[1])
    return pipeline("question-answering", model=model, tokenizer=tokenizer)


def answer(reader: Pipeline, request: tuple[str, str]) -> object:
    found = reader(question=request[0], context=request[1])
    return found | {"score": np.array(found["score"])}


measure(load, answer, list(zip(itertools.cycle(QUESTIONS), paragraphs()[:50])))
