"""Each caller's own logins to remote servers. The official SDK runs the flows.

Say that Ada calls a server that she has not logged in to:

1. Her call answers with a link to the gateway. `link_for` keeps, under the link's random id, who called.
2. She opens it and signs in with the team's issuer. `begin` sees that she is that caller, and sends her on to
   the server's own login.
3. The server sends her back. `finish` stores her tokens, if this is the session that `begin` saw.

Both checks are needed. Without the first, Mallory could have Ada open Mallory's link, and get Ada's account.
Without the second, she could do the same with the address that her own link led to.

Every step keeps what the next one needs in the vault, so each may reach another replica.
"""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any

from mcp.client import oauth
from msgspec import Struct, json

from actum import Forbidden, Identity, NotFound, Unavailable
from actum._core.caller.claims import lasting
from actum._core.caller.identity import Caller, CallerKey, caller_of
from actum.gateway._config.launch import ExpandedRemote
from actum.gateway._config.secrets.found import Secrets
from actum.gateway._log import log
from actum.gateway._login.account import Account
from actum.gateway._login.tokens import ServerTokens
from actum.gateway._server.mask import Mask
from actum.gateway._team.sign_in import Visitor
from actum.gateway._team.vault import Vault, digest_of
from actum.mcp._client.inbox import Unreachable

START = "/logins/start"
#: The SDK gives each authorization server an address of its own, so that one can't pose as another.
CALLBACK = "/logins/{issuer_hash}/callback"
#: Seconds for which a link can be opened, and then again for which its login can be finished.
_LINK_SECONDS = 900
#: These depend on the client that a token was issued to, so a browser's differ from an MCP client's.
_OF_THE_CLIENT = {"aud", "azp", "azpacr", "client_id", "cid", "appid", "appidacr", "ver"}
_OF_THE_CLIENT |= {"allowed-origins", "realm_access", "resource_access", "roles", "permissions"}


class CallerLogin(Struct):
    """All that it takes to start or end one caller's login, even once the entry has left the gateway's file."""

    server: str
    url: str
    oauth: dict[str, Any]
    #: The secrets in the server's entry, to keep out of the log.
    secrets: list[str]
    user_id: str


class _Link(Struct):
    login: CallerLogin
    caller: Caller
    claims: dict[str, Any]


class _CallerStore:
    """The SDK's `OAuthStore`, in one caller's folder of the vault."""

    def __init__(self, vault: Vault, folder: str) -> None:
        self._vault, self._folder = vault, folder

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        return await self._vault.get(self._row(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._vault.replace(self._row(key), expected, value, ttl)

    def _row(self, key: oauth.StoreKey) -> str:
        return f"{self._folder if key.context else 'shared'}/{key}"


class CallerLogins:
    """`origin` is where browsers reach the gateway. The methods raise a `CallError` that a person can act on."""

    def __init__(self, vault: Vault, origin: str) -> None:
        self._vault, self._origin = vault, origin

    def account_of(self, owner: CallerKey) -> Account:
        """Like a process, a login isn't shared by tokens whose other claims differ, as one may name a tenant."""
        caller, claims = owner
        return self._account(caller, digest_of([*astuple(caller), claims]))

    async def link_for(self, name: str, server: ExpandedRemote, owner: CallerKey, identity: Identity) -> str:
        user_id, hidden = self.account_of(owner).user_id, sorted(server.secrets.suspected)
        login = CallerLogin(name, server.url, dict(server.oauth), hidden, user_id)
        link_id = secrets.token_urlsafe(24)
        await self._keep(_link_row(link_id), _Link(login, owner.caller, _claims_of(identity)), _LINK_SECONDS)
        return f"{self._origin}{START}?link={link_id}"

    async def begin(self, link_id: str, visitor: Visitor) -> str:
        """Returns the address of the server's own login."""
        link = await self._own_link(_link_row(link_id), visitor)
        tokens = self._tokens(link.caller, link.login)
        with _explained(link.login), tokens.plain_errors():
            request = await tokens.auth.start_authorization(
                await tokens.challenge(), session_id=visitor.session_id, redirect_uri=self._origin + CALLBACK
            )
        await self._keep(_flow_row(request.state), link, _LINK_SECONDS)
        # Before there can be any tokens, so that none are ever missing from the caller's list.
        await self._keep(f"{_list_of(link.caller)}/{_id_of(link.login)}", link.login, None)
        return request.url

    async def finish(self, state: str, path_and_query: str, visitor: Visitor) -> str:
        """Returns the server's name."""
        link = await self._own_link(_flow_row(state), visitor)
        login, tokens = link.login, self._tokens(link.caller, link.login)
        with _explained(login), tokens.plain_errors():
            try:
                await tokens.app.finish_authorization(
                    self._origin + path_and_query, user_id=login.user_id, session_id=visitor.session_id
                )
            except oauth.AuthorizationFailedError as error:
                if error.reason == "wrong_session":
                    raise Forbidden("This login began in another browser. Open your link again.") from None
                if error.reason == "access_denied":
                    raise Forbidden(f"The login to {login.server} was declined.") from None
                raise
            await tokens.forget_challenge()
        return login.server

    async def servers_of(self, caller: Caller) -> list[str]:
        """The names of those that the caller is logged in to."""
        names = set()
        for login in await self._logins_of(caller):
            with _explained(login):
                if await self._tokens(caller, login).stored():
                    names.add(login.server)
        return sorted(names)

    async def log_out(self, caller: Caller, name: str) -> None:
        """Delete the caller's tokens, and ask their issuer to revoke them."""
        for login in await self._logins_of(caller):
            if login.server == name:
                tokens = self._tokens(caller, login)
                with _explained(login), tokens.plain_errors():
                    await tokens.auth.delete_tokens()
                    await tokens.forget_challenge()

    async def forget(self, caller: Caller) -> dict[str, bool]:
        """Delete all of a caller's logins. Returns for each server whether its issuer has revoked the tokens."""
        revoked: dict[str, bool] = {}
        for login in await self._logins_of(caller):
            tokens = self._tokens(caller, login)
            with _explained(login), tokens.plain_errors():
                if await tokens.stored():
                    is_revoked = await tokens.auth.delete_tokens()
                    revoked[login.server] = is_revoked and revoked.get(login.server, True)
        for folder in _folder_of(caller), _list_of(caller):
            for row, value in (await self._vault.values_in(folder)).items():
                await self._vault.replace(row, value, None, None)
        return revoked

    async def _own_link(self, row: str, visitor: Visitor) -> _Link:
        if (stored := await self._vault.get(row)) is None:
            raise NotFound(
                "This link is unknown, or has expired. Call the tool again for a new one. "
                "If that fails too, the gateway's replicas may not share one --keys."
            )
        link = json.decode(stored, type=_Link)
        if link.caller != caller_of(visitor.identity):
            raise Forbidden("This link is for somebody else. If it came from your own call, sign out first.")
        own = _claims_of(visitor.identity)
        if differing := sorted(name for name, value in own.items() if link.claims.get(name, value) != value):
            raise Forbidden(
                f"Your sign-in and your call differ in {', '.join(differing)}, which may name a tenant. Sign in "
                "again in your MCP client. If that doesn't help, an operator must give --tenant-claim."
            )
        return link

    async def _logins_of(self, caller: Caller) -> list[CallerLogin]:
        stored = await self._vault.values_in(_list_of(caller))
        return [json.decode(each, type=CallerLogin) for each in stored.values()]

    async def _keep(self, row: str, value: Struct, seconds: int | None) -> None:
        await self._vault.replace(row, await self._vault.get(row), json.encode(value).decode(), seconds)

    def _account(self, caller: Caller, user_id: str) -> Account:
        return Account(user_id, _CallerStore(self._vault, _folder_of(caller)))

    def _tokens(self, caller: Caller, login: CallerLogin) -> ServerTokens:
        mask = Mask(Secrets(suspected=set(login.secrets)))
        return ServerTokens(login.url, login.oauth, self._account(caller, login.user_id), mask)


@contextmanager
def _explained(login: CallerLogin) -> Iterator[None]:
    """The cause is for the operator, who can mend it."""
    try:
        yield
    except Unreachable as error:
        log(login.server, logging.WARNING, f"A caller's login could not go on. {error}")
        raise Unavailable(f"The login to {login.server} failed. The gateway's log says why.") from None


def _claims_of(identity: Identity) -> dict[str, Any]:
    """The claims that may name a tenant which Actum doesn't know of. With `tenant_claim`, there are none."""
    if identity.tenant_claim is not None:
        return {}
    return {name: value for name, value in lasting(identity.claims).items() if name not in _OF_THE_CLIENT}


def _link_row(link_id: str) -> str:
    return f"link/{digest_of(link_id)}"


def _flow_row(state: str) -> str:
    return f"flow/{digest_of(state)}"


def _folder_of(caller: Caller) -> str:
    return digest_of(astuple(caller))


def _list_of(caller: Caller) -> str:
    return f"list-{_folder_of(caller)}"


def _id_of(login: CallerLogin) -> str:
    """A new client secret makes no other login."""
    asked = sorted((name, value) for name, value in login.oauth.items() if name != "client_secret")
    return digest_of([login.server, login.url, login.user_id, asked])
