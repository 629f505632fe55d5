# The image of the EvalHub adapter. NOT RUN: no test builds it. See docs/reference/evalhub.md.
#
# From a folder with the requirements.txt of your agents and graders, if they have one:
#   docker build -f PATH/TO/evalwright/deploy/evalhub/Dockerfile --build-context evalwright=PATH/TO/evalwright \
#     -t evalwright-adapter .
FROM python:3.12-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,from=evalwright,target=/src \
    python -m venv /opt/evalwright && /opt/evalwright/bin/pip install --no-cache-dir /src

# Python agents and graders run in this environment. Their own code comes with each job.
ENV VIRTUAL_ENV=/opt/agents PATH=/opt/agents/bin:$PATH HOME=/tmp
RUN --mount=type=bind,target=/project \
    python -m venv /opt/agents \
    && if [ -f /project/requirements.txt ]; then pip install --no-cache-dir -r /project/requirements.txt; fi

USER 10001
# tini reaps the processes that agents leave behind.
ENTRYPOINT ["tini", "--", "/opt/evalwright/bin/evalwright", "evalhub-adapter"]
