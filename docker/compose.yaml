# docker compose -f docker/compose.yaml run --rm gpu [COMMAND]
name: dsparity

x-common: &common
  image: ${DSPARITY_IMAGE:-dsparity}
  build:
    context: ..
  shm_size: 2gb
  ulimits:
    memlock: -1
  environment:
    - DSPARITY_IMAGE
    - DSPARITY_RELEASES
    - DSPARITY_REPO
    - DSPARITY_SUITE
  volumes:
    - type: bind
      source: ${DSPARITY_DATA:-..}
      target: /data
      bind:
        create_host_path: false # Docker would make it as root

services:
  gpu:
    <<: *common
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  cpu:
    <<: *common
    profiles: [cpu]

  dashboard:
    <<: *common
    profiles: [dashboard]
    command: [serve, --host, 0.0.0.0]
    environment:
      - DSPARITY_DEVICE=cpu
    ports:
      - 127.0.0.1:8080:8080
