# The servers alone, for an app that runs on the host with REDIS_URL=redis://127.0.0.1 and
# QDRANT_URL=http://127.0.0.1:6334.
services:
  redis:
    image: redis:7
    ports: ["127.0.0.1:6379:6379"]
  qdrant:
    image: qdrant/qdrant
    ports: ["127.0.0.1:6334:6334"]
