"""The suite's echo server, in Python 2.7. `wstest` cannot start it with TLS."""

import sys

from autobahn.twisted.websocket import listenWS
from autobahntestsuite.testee import TesteeServerFactory
from twisted.internet import reactor, ssl

listenWS(TesteeServerFactory(sys.argv[1]), ssl.DefaultOpenSSLContextFactory("key.pem", "cert.pem"))
reactor.run()
