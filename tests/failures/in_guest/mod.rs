mod command;
mod corpus;
