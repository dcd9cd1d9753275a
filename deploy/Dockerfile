# From the repository's root: docker build --file deploy/Dockerfile --tag firstseen:0.3.0 .
FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
# With these, a pipeline can move to any format without a new image. For a smaller one: --build-arg EXTRAS=
ARG EXTRAS="avro,protobuf,json-schema"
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
