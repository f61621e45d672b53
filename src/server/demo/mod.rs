//! A generated organisation, for `serve --demo`.
