-- What the organisation pays, beyond the catalogue. On Citus these are reference tables.
-- Dates are days in the organisation's zone, and money is in billionths of a dollar.

-- Only ever read whole, into a server's price book.
create table price_terms (
    id      int generated always as identity primary key,
    kind    text  not null constraint term_kind_is_known check (kind in ('price', 'discount', 'alias')),
    -- What it applies to and from when. Two terms that agreed in this would contradict each other.
    subject text  not null,
    -- As the API shows it, less the id.
    term    jsonb not null,
    constraint term_is_unique unique (kind, subject)
);

-- Replaces the catalogue built into the server.
create table price_catalogue (
    only_row  boolean primary key default true constraint catalogue_is_single check (only_row),
    sha256    text  not null,
    content   bytea not null,
    -- Null for an uploaded file.
    url       text,
    loaded_at timestamptz not null default now()
);

create table seats (
    id            int generated always as identity primary key,
    user_id       int    not null references users,
    plan          text   not null,
    usd_per_month bigint not null,
    -- What it covers. Null is any.
    harness       text,
    provider      text,
    since         date   not null,
    -- Exclusive. Null while the seat is held.
    until         date
);
create index on seats (user_id);

create table closed_months (
    -- Its first day.
    month     date primary key,
    closed_at timestamptz not null default now(),
    -- The cost report as it stood. Null until the pushes under way at the close have finished.
    figures   jsonb
);

-- Requests that are to be priced again, a user at a time.
create table restatements (
    id               int generated always as identity primary key,
    reason           text  not null,
    -- Which of a user's requests, as the API shows it.
    extent           jsonb not null,
    -- Null for everyone.
    user_id          int references users,
    created_at       timestamptz not null default now(),
    -- Users up to this id are done.
    done_through     int    not null default 0,
    changed_requests bigint not null default 0,
    finished_at      timestamptz
);
