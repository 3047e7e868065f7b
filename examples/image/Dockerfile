# The `build` script assembles root/ and then builds this file.
FROM scratch
COPY root/ /
ENV PATH=/bin OUTBOUND_STATE_DIR=/var/lib/outbound
ENTRYPOINT ["outbound"]
