# Test servers from the official images: FBREPLAY_TEST_SERVER=docker scripts/test
#
# This file has passed `docker-compose config`, but has NOT been run: it was written without a Docker engine.
#
# The containers idle. Each test starts a server of its own inside one (tests/lab/containers.py, which also sets
# the variables below), on a folder that has the same path on both sides. It takes a Linux host, since fbreplay
# and the server must see each other's lock on the control file.
name: fbreplay-tests

x-idle: &idle
  entrypoint: [sleep, infinity]
  init: true
  user: ${FBREPLAY_LAB_USER:?}
  volumes:
    - ${FBREPLAY_LAB_FOLDER:?}:${FBREPLAY_LAB_FOLDER:?}

services:
  firebird4:
    <<: *idle
    image: firebirdsql/firebird:4
    ports:
      - 127.0.0.1:${FBREPLAY_LAB_PORT4:?}:${FBREPLAY_LAB_PORT4:?}
  firebird5:
    <<: *idle
    image: firebirdsql/firebird:5
    ports:
      - 127.0.0.1:${FBREPLAY_LAB_PORT5:?}:${FBREPLAY_LAB_PORT5:?}
