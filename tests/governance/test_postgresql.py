"""PostgreSQL as production sets it up: several roles, proxies, odd encodings and few privileges."""

import asyncio
import contextlib
import itertools
from pathlib import Path

import pytest

from actum.governance import Governor, StoreError
from tests.governance.test_commands import run
from tests.governance.world import admitted, approve_live, governed, has_listeners, refused, sql
from tests.support.waiting import until

OLD_JOURNAL = (Path(__file__).parents[1] / "formats/journal-v1.postgresql.sql").read_text()
_numbers = itertools.count()


def role(url, *grants, options=""):
    """A new role's name and URL. `{}` in a grant stands for it."""
    name = f"role{next(_numbers)}"
    sql(url, f"CREATE ROLE {name} LOGIN {options}")
    for each in grants:
        sql(url, each.replace("{}", name))
    return name, url.replace("//actum@", f"//{name}@")


def schemas(url):
    return sorted(
        name for (name,) in sql(url, "SELECT schemaname FROM pg_tables WHERE tablename = 'actum_head'")
    )


class Proxy:
    """Forwards to a port. A frozen connection stays open and swallows everything."""

    def __init__(self, port):
        self._port, self._writers, self._frozen = port, set(), set()
        self.freeze_at = None

    @contextlib.asynccontextmanager
    async def before(self, url):
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            try:
                yield url.replace(f":{self._port}/", f":{server.sockets[0].getsockname()[1]}/")
            finally:
                for each in self._writers:
                    each.close()

    def freeze(self):
        self._frozen |= self._writers

    async def _serve(self, reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers |= {writer, to_server}
        await asyncio.gather(self._pump(reader, to_server), self._pump(from_server, writer))

    async def _pump(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if self.freeze_at and self.freeze_at in data:
                    self.freeze_at = None
                    self.freeze()
                if writer not in self._frozen:
                    writer.write(data)
        if writer not in self._frozen:
            writer.close()


async def test_connections_that_go_silent_are_replaced_within_the_lease(postgres, postgresql_url, caplog):
    proxy = Proxy(postgres.port)
    async with proxy.before(postgresql_url) as url, governed(governor := Governor(url, lease=4)) as client:
        await approve_live(governor)
        await until(lambda: has_listeners(postgresql_url, 1))
        proxy.freeze()
        past_the_lease = asyncio.create_task(asyncio.sleep(4.2))
        while not past_the_lease.done():
            assert await admitted(client)
            await asyncio.sleep(0.02)
        assert "again: the database gave no answer in 1.3 s" in caplog.text
        # The silent one stays, beside its replacement.
        await until(lambda: has_listeners(postgresql_url, 2))
        await Governor(postgresql_url).revoke("weather", by="ops")
        await until(lambda: refused(client))


@pytest.mark.parametrize(
    ("moment", "said"), [(b"BEGIN", r"no answer in 1 s\.$"), (b"COMMIT\0", "no answer.*may have been made")]
)
async def test_a_write_that_gets_no_answer_fails_and_can_be_repeated(
    postgres, postgresql_url, monkeypatch, moment, said
):
    proxy = Proxy(postgres.port)
    async with proxy.before(postgresql_url) as url, governed(governor := Governor(url)) as client:
        proxy.freeze_at = moment
        with monkeypatch.context() as patch, pytest.raises(StoreError, match=said):
            patch.setattr("actum._sql.postgres.PATIENCE", 1)
            await approve_live(governor)
        assert await refused(client)
        await approve_live(governor)
        assert await admitted(client)


async def test_an_operator_with_another_role_reaches_the_journal_in_the_servers_own_schema(postgresql_url):
    name, server = role(postgresql_url, "CREATE SCHEMA AUTHORIZATION {}")
    _, stranger = role(postgresql_url, "CREATE SCHEMA AUTHORIZATION {}")
    async with governed(governor := Governor(server)) as client:
        await approve_live(governor)
        with pytest.raises(StoreError, match=f"permission denied for schema {name}. A role needs USAGE"):
            await Governor(stranger).revoke("weather", by="ops")
        governed(operator := Governor(postgresql_url))
        await operator.revoke("weather", by="ops")
        await until(lambda: refused(client))
    assert schemas(postgresql_url) == [name]


async def test_of_two_journals_a_server_and_a_decision_must_each_name_one(postgresql_url):
    name, server = role(postgresql_url, "CREATE SCHEMA AUTHORIZATION {}")
    async with governed(governor := Governor(server)):
        await approve_live(governor)
    sql(postgresql_url, OLD_JOURNAL)
    with pytest.raises(StoreError, match=f"schemas public, {name}, .* Add \\?schema=NAME"):
        async with governed(server):
            pass
    async with governed(f"{server}?schema={name}") as client:
        assert await admitted(client)
        revoke = ["approvals", "revoke", "weather", "--by", "ops", "--store"]
        assert f"schemas public, {name}, and servers follow only one" in run(
            *revoke, postgresql_url, status=2
        )
        run(*revoke, f"{postgresql_url}?schema={name}")
        await until(lambda: refused(client))
    assert sql(postgresql_url, "SELECT seq FROM public.actum_head") == [(15,)]


@pytest.mark.parametrize(
    ("schema", "option"),
    [("shop", "options=-csearch_path%3Dshop"), ('a "b" %s?', "schema=a%20%22b%22%20%25s%3F")],
)
async def test_a_url_that_names_a_schema_has_a_journal_of_its_own(postgresql_url, schema, option):
    sql(postgresql_url, OLD_JOURNAL)
    sql(postgresql_url, 'CREATE SCHEMA "{}"'.format(schema.replace('"', '""')))
    async with governed(governor := Governor(f"{postgresql_url}?{option}")) as client:
        await approve_live(governor)
        assert await admitted(client) and len(await governor.audit()) == 2
    assert schemas(postgresql_url) == sorted(["public", schema])


@pytest.mark.parametrize(
    ("encoding", "options"), [("SQL_ASCII", ""), ("LATIN1", ""), ("UTF8", "?pgbouncer=true&sslmode=disable")]
)
async def test_other_encodings_and_a_poolers_url_work(postgres, encoding, options):
    name = f"encoded{next(_numbers)}"
    sql(postgres.url("postgres"), f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    async with governed(url := postgres.url(name) + options) as client:
        await Governor(url).approve((await Governor(url).statement("weather")).digest, by="Иван")
        await until(lambda: admitted(client))
    assert [each.event for each in await Governor(url).audit(by="Иван")] == ["approval"]
    assert "Intact: 2" in run("audit", "verify", "--store", url)


async def test_an_option_that_postgresql_lacks_is_named(postgresql_url):
    with pytest.raises(StoreError, match="no option 'connection_limit'. Take it out"):
        await Governor(f"{postgresql_url}?connection_limit=1").pending()


async def test_the_grants_that_the_manual_lists_are_enough(postgresql_url, caplog):
    name, server = role(postgresql_url, "REVOKE ALL ON SCHEMA public FROM PUBLIC")
    with pytest.raises(StoreError, match="can't be set up.*takes CREATE on the schema.*actum audit migrate"):
        await Governor(server).pending()
    run("audit", "migrate", "--store", postgresql_url)
    manual = (Path(__file__).parents[2] / "docs/approval-stores.md").read_text()
    sql(postgresql_url, manual.partition("```sql")[2].partition("```")[0].replace("shop_server", name))
    async with governed(governor := Governor(server)) as client:
        for _ in range(20):
            await governor.revoke("weather", by="ops")
            await approve_live(governor, override=True)
        assert await admitted(client)
    assert sql(postgresql_url, "SELECT seq > 0 FROM actum_checkpoint") == [(True,)]
    assert "compact" not in caplog.text


async def test_a_role_that_cannot_migrate_is_refused_until_the_owner_has(postgresql_url):
    sql(postgresql_url, OLD_JOURNAL)
    _, server = role(
        postgresql_url,
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
        "GRANT SELECT, INSERT ON actum_journal TO {}",
        "GRANT SELECT, UPDATE ON actum_head TO {}",
    )
    with pytest.raises(StoreError, match="older format.*Run `actum audit migrate` as the store's owner"):
        async with governed(server):
            pass
    run("audit", "migrate", "--store", postgresql_url)
    async with governed(governor := Governor(server), "after") as client:
        await approve_live(governor)
        assert await admitted(client)
    assert "Intact" in run("audit", "verify", "--store", server)
