"""Counts the machine's roots that the standard library and httpx lack."""

import ssl

import httpx

machine = set(ssl.create_default_context(cafile="machine.pem").get_ca_certs(binary_form=True))
for context in ssl.create_default_context(), httpx.create_ssl_context():
    print(len(machine - set(context.get_ca_certs(binary_form=True))), "missing")
