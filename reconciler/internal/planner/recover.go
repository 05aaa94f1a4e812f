package planner

// Sources is what a cluster can be recovered from.
type Sources struct{}
