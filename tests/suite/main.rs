mod cursor;
mod embedded;
mod logs;
mod opencode;
mod pricing;
mod uploader;
