-- Ways in that last minutes or days. Secrets are kept only as SHA-256 hashes. On Citus these are reference tables.

-- A person has at most one link: a new one replaces the last.
create table invitations (
    user_id     int primary key references users,
    secret_hash bytea not null constraint invitation_secret_is_unique unique,
    expires_at  timestamptz not null
);

-- Runs of `tollbook login` that wait for approval in a browser.
create table logins (
    device_code_hash bytea primary key,
    user_code        text not null constraint user_code_is_unique unique,
    -- Where it was started from: shown to the approver, and limited.
    address          text not null,
    created_at       timestamptz not null,
    expires_at       timestamptz not null,
    -- Who approved or denied it. Null while it waits.
    user_id          int references users,
    approved         boolean,
    -- What the device's token will end with, as in `tokens`.
    ancestors        uuid[] not null default '{}'
);
create index on logins (address);
create index on logins (expires_at);
