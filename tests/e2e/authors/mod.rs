//! Writing handlers: in each language, as standard components, and with the commands for that.

mod commands;
mod languages;
mod loading;
mod scenarios;
mod standard;
