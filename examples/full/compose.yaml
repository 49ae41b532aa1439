include: [compose.dev.yaml]

services:
  app:
    build:
      context: ../..
      dockerfile: examples/full/Dockerfile
    environment:
      REDIS_URL: redis://redis
      QDRANT_URL: http://qdrant:6334
      ADMIN_TOKEN: ${ADMIN_TOKEN:?choose a token of at least 16 characters}
      RATE_LIMIT_SECRET: ${RATE_LIMIT_SECRET:?choose a secret}
    ports: ["127.0.0.1:3000:3000", "127.0.0.1:3001:3001"]
    volumes: [data:/data]
    depends_on: [qdrant, redis]

volumes:
  data:
