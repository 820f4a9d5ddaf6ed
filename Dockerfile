# docker build -t toolrail .
# docker run -p 8000:8000 -e TOOLRAIL_API_KEY=KEY -v toolrail:/home/toolrail toolrail [MODEL] [flags]
FROM python:3.13 AS build
ARG EXTRAS=serve
COPY . /source
RUN python -m venv /opt/toolrail && /opt/toolrail/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.13-slim
# llama.cpp's builds use the system's OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home toolrail
COPY --from=build /opt/toolrail /opt/toolrail
ENV PATH=/opt/toolrail/bin:$PATH
USER toolrail
WORKDIR /home/toolrail
EXPOSE 8000
# This address is public, so the server needs a key, or --no-auth.
ENTRYPOINT ["toolrail", "serve", "--host", "0.0.0.0"]
