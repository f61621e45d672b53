mod conversations;
mod export;
