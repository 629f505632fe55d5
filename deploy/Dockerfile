# A Temporal worker for one project. NOT RUN: no test builds this image. See docs/reference/temporal.md.
#
# From your project's root:
#   docker build -f PATH/TO/evalwright/deploy/Dockerfile --build-context evalwright=PATH/TO/evalwright -t my-worker .
# List .env, .git, .venv and .evalwright in the project's .dockerignore.
FROM python:3.12-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,from=evalwright,target=/src \
    python -m venv /opt/evalwright && /opt/evalwright/bin/pip install --no-cache-dir '/src[temporal]'

RUN useradd --create-home --uid 10001 worker && install --directory --owner worker /project
USER 10001
WORKDIR /project
COPY --chown=worker . .

# Python agents and graders run in the project's own .venv. Install here whatever else they need.
RUN python -m venv .venv \
    && if [ -f requirements.txt ]; then .venv/bin/pip install --no-cache-dir -r requirements.txt; fi

# tini reaps the processes that agents leave behind.
ENTRYPOINT ["tini", "--", "/opt/evalwright/bin/evalwright", "worker"]
