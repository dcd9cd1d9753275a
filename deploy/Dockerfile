# From the repository's root: docker build --file deploy/Dockerfile --tag firstseen:0.1.0 .
FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
# For the Schema Registry's formats: --build-arg EXTRAS=avro,protobuf,json-schema
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY processor processor
RUN python -m venv --without-pip /opt/firstseen \
    && python -m pip --python /opt/firstseen/bin/python install --no-cache-dir --constraint constraints.txt \
        ".${EXTRAS:+[$EXTRAS]}"

FROM base
COPY --from=build /opt/firstseen /opt/firstseen
ENV PATH="/opt/firstseen/bin:$PATH"
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["firstseen"]
CMD ["--help"]
