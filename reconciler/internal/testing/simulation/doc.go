// Package simulation tests the planner and the engine against a model of etcd, its hosts and their faults, all in memory.
// The sim_ files are the model, and the rules_ files judge each step by what is true in it. docs/internals/evidence.md has the rest.
package simulation
