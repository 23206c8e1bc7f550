//! The program as its users run it. One binary holds all these tests, since linking is slow.

mod accuracy;
mod bad_input;
mod bridges;
mod closed;
mod commands;
mod compare;
mod dataflow;
mod exports;
mod fairness;
mod files;
mod gateway;
mod history;
mod home;
mod hosts;
mod kinds;
mod live;
mod records;
mod recovery;
mod riot;
mod scale;
mod simulation;
mod stored;
mod support;
mod targets;
mod transports;
mod views;
