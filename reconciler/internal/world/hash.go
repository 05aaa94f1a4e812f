package world

// MemberHash is one member's hash of its keys and their history.
type MemberHash struct {
	Member MemberID
	// Unknown is why it gave none. If it is set, nothing below is.
	Unknown string
	Hash    uint32
	// Revision and Compacted are the ends of the history that was hashed.
	Revision, Compacted int64
	// Short is true if its linearizable read gave a lower revision than another member had given before.
	// No lag explains that: it has applied the same log, to other data.
	Short bool
}
