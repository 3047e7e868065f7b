# `build` gathers root/, and runs this.
FROM scratch
COPY root/ /
ENV PATH=/bin OUTBOUND_STATE_DIR=/var/lib/outbound
ENTRYPOINT ["outbound"]
