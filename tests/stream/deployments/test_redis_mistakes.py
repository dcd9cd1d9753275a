"""A wrong address, password or permission gives one message, with no secret in it."""

from contextlib import closing

import pytest

from firstseen.stream.redis.link import Link
from testbed.redis import Redis, TlsRedis
from testbed.sentinel import Watcher
from tests.stream.deployments.helpers import invoke

SECRET = "hunter2hunter2"


def refusal(url):
    """Redis is tried first, so the command ends before it looks for Kafka."""
    result = invoke("run", "--input", "a", "--output", "b", "--key", "id", "--redis", url)
    assert result.exit_code == 1
    assert result.output.count("\n") == 1
    assert SECRET not in result.output
    return result.output


def test_passwords():
    with Redis({"requirepass": "right"}) as server:
        for login in ("", f":{SECRET}@", f"nobody:{SECRET}@"):
            assert "refused the user name or password" in refusal(f"redis://{login}{server.address}")


def test_a_server_that_quotes_the_password():
    with Redis({"rename-command": 'AUTH ""'}) as server:
        assert "'***'" in refusal(f"redis://:{SECRET}@{server.address}")


@pytest.mark.parametrize("rules", ["~* +@all -eval", "~other:* +@all", "~* +@all -hgetall"])
def test_permissions(redis, rules):
    assert "`firstseen plan`" in refusal(redis.add_user("worker", rules, SECRET))


def test_certificates(tmp_path):
    with TlsRedis(mutual=True) as server:
        url = f"rediss://:{SECRET}@{server.address}"
        assert "certificate verify failed" in refusal(url)
        assert "ssl_ca_certs=FILE" in refusal(f"{url}?ssl_ca_certs={tmp_path / 'absent.pem'}")
        assert "ssl_certfile=FILE" in refusal(f"{url}?ssl_ca_certs={server.certificates.ca}")
        assert "rediss://" in refusal(f"redis://{server.address}")


def test_sentinels():
    with Redis(local=True) as server:
        watch = {"sentinel monitor main": f"{server.host} {server.port} 1"}
        with Watcher(watch, local=True) as open_, Watcher(watch | {"requirepass": "right"}, local=True) as locked:
            assert "no primary named 'mian'" in refusal(f"redis+sentinel://{open_.address}/mian")
            assert "use redis+sentinel://" in refusal(f"redis://{open_.address}")
            assert "must list Sentinels" in refusal(f"redis+sentinel://{server.address}/main")
            url = f"redis+sentinel://{locked.address}/main?sentinel_password="
            assert "sentinel_password=PASSWORD" in refusal(url + SECRET)
            with closing(Link(url + "right")) as link:
                assert link.nodes == [(server.host, server.port)]
