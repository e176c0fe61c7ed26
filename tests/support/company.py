"""A company's Kafka: OAuth on one listener, mutual TLS on another, and ACLs. The plain one is the administrator's."""

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from tests.support.broker import PASSWORD, Broker, free_port
from tests.support.identity import AUDIENCE, CLIENT, client_certificate
from tests.support.workers import wait_for

OAUTH = "org.apache.kafka.common.security.oauthbearer"


class CompanyBroker(Broker):
    """It closes a connection whose token has expired. The certificate is that of `CN=CLIENT`."""

    def __init__(self, folder, issuer):
        self._issuer, self.mutual_address = issuer, f"127.0.0.1:{free_port()}"
        self.cert_file, self.key_file = client_certificate(folder, CLIENT, PASSWORD)
        super().__init__(folder, secure=True)
        self._options.append(f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.keys_url}")

    def _settings(self):
        settings, oauth = super()._settings(), "listener.name.sasl_ssl.oauthbearer"
        return settings | {
            "listeners": f"{settings['listeners']},SSL://{self.mutual_address}",
            "advertised.listeners": f"{settings['advertised.listeners']},SSL://{self.mutual_address}",
            "listener.security.protocol.map": f"{settings['listener.security.protocol.map']},SSL:SSL",
            "listener.name.ssl.ssl.client.auth": "required",
            "listener.name.ssl.ssl.truststore.type": "PEM",
            "listener.name.ssl.ssl.truststore.location": self.cert_file,
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/,DEFAULT",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{oauth}.sasl.jaas.config": f"{OAUTH}.OAuthBearerLoginModule required;",
            f"{oauth}.sasl.server.callback.handler.class": f"{OAUTH}.OAuthBearerValidatorCallbackHandler",
            "sasl.oauthbearer.jwks.endpoint.url": self._issuer.keys_url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def allow(self, resource, prefix, *operations):
        """Grants CLIENT the operations on the topics or groups whose names begin so."""
        kind, who = ResourceType[resource.upper()], (f"User:{CLIENT}", "*")
        bindings = [
            AclBinding(kind, prefix, ResourcePatternType.PREFIXED, *who, AclOperation[name], AclPermissionType.ALLOW)
            for name in operations
        ]
        admin = AdminClient({"bootstrap.servers": self.address})
        for answer in admin.create_acls(bindings).values():
            answer.result()


def create_topic(brokers, name, partitions=2, **config):
    admin = AdminClient({"bootstrap.servers": brokers})
    config = {key.replace("_", "."): value for key, value in config.items()}
    admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
    wait_for(lambda: name in admin.list_topics(timeout=30).topics)


def all_topics(brokers):
    admin = AdminClient({"bootstrap.servers": brokers})
    return set(admin.list_topics(timeout=30).topics)
