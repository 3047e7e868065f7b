//! Writing handlers: each language, standard components, and the `handler` commands.

mod commands;
mod languages;
mod loading;
mod scenarios;
mod standard;
