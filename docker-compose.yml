# `docker compose up` trains the demo model, then serves it on http://127.0.0.1:8000.
services:
  train:
    build:
      context: .
      target: train
    command: [demo, --no-serve, --output, /models/vowels.onnx]
    volumes:
      - models:/models

  serve:
    build:
      context: .
      target: serve
    depends_on:
      train:
        condition: service_completed_successfully
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - models:/models:ro
    restart: unless-stopped

volumes:
  models:
