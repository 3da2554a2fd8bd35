# The image for gke.sh. From the checkout: docker build -f launch/Dockerfile -t IMAGE .
FROM python:3.13-slim
ENV PYTHONUNBUFFERED=1
WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY configs configs
COPY vpc_jax vpc_jax
RUN pip install --no-cache-dir -c constraints.txt '.[tpu,tfds]'
