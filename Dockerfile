FROM python:3.11-slim AS build
WORKDIR /src
RUN python -m venv /opt/syncward
COPY requirements.txt ./
RUN /opt/syncward/bin/pip install --no-cache-dir --no-deps -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY alembic alembic
COPY app app
RUN /opt/syncward/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home syncward && install -d -o syncward -g syncward -m 700 /data
COPY --from=build /opt/syncward /opt/syncward
ENV PATH=/opt/syncward/bin:$PATH SYNCWARD_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["syncward"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
