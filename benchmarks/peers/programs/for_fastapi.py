import numpy as np
from exported import classify
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class Question(BaseModel):
    sequence: list[list[float]]


class Answer(BaseModel):
    probabilities: list[float]


@app.get("/readyz")
def ready() -> bool:
    return True


@app.post("/inference")
def predict(question: Question) -> Answer:
    return Answer(probabilities=classify(np.float32([question.sequence]))[0].tolist())


@app.post("/inference/async")
async def predict_on_the_event_loop(question: Question) -> Answer:
    return predict(question)
