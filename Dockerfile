FROM python:3.11-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
 && mv /source/examples /source/first-start.sh / && rm -rf /source \
 && useradd --uid 10001 --create-home warifu

USER warifu
WORKDIR /home/warifu
ENV OPENBLAS_NUM_THREADS=1 PYTHONUNBUFFERED=1
CMD ["warifu", "serve", "/party"]
