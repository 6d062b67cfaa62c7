# One image for the driver, the scheduler and the workers, so that their versions agree.
# From the top of the repository:  docker build -f cluster/Dockerfile -t riemdask .
FROM python:3.13-slim

COPY pyproject.toml README.md /src/
COPY riemdask /src/riemdask
RUN pip install --no-cache-dir "/src[excel,netcdf,s3]" \
    && useradd --create-home --uid 1000 riemdask

# Dask's workers are the parallelism; more BLAS threads would only fight them for the cores.
ENV OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
USER 1000
WORKDIR /home/riemdask
CMD ["riemdask", "--help"]
