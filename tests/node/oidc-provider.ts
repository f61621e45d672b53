// An OpenID provider on loopback. It prints its issuer, and signs in whoever the request's `x-person` header
// describes, or refuses when there is none.
//
// Arguments: the redirect address, and where claims go: `userinfo` as the standard says, or `id_token`.

import { generateKeyPairSync } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import Provider from "oidc-provider";

const [redirect, claimsIn] = process.argv.slice(2);
const people = new Map<string, Record<string, unknown>>();

const server = createServer();
await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(issuer, {
  clients: [{ client_id: "tollbook", client_secret: process.env.CLIENT_SECRET, redirect_uris: [redirect] }],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["only for tests"] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  conformIdTokenClaims: claimsIn === "userinfo",
  features: { devInteractions: { enabled: false }, userinfo: { enabled: claimsIn === "userinfo" } },
  findAccount: (_, accountId) => ({
    accountId,
    claims: () => ({ ...people.get(accountId), sub: accountId }),
  }),
});

async function interact(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const person = request.headers["x-person"];
  if (typeof person !== "string") {
    return provider.interactionFinished(request, response, { error: "access_denied" });
  }
  const accountId = `person-${people.size}`;
  people.set(accountId, JSON.parse(person));
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: "tollbook" });
  grant.addOIDCScope(String(params.scope));
  const consent = { grantId: await grant.save() };
  return provider.interactionFinished(request, response, { login: { accountId }, consent });
}

const serveProvider = provider.callback();
server.on("request", (request, response) =>
  request.url?.startsWith("/interaction/") ? interact(request, response) : serveProvider(request, response),
);
console.log(`issuer ${issuer}`);
