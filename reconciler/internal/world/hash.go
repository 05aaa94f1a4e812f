package world

import (
	"fmt"
	"slices"
)

// MemberHash is one member's hash of its keys and their history.
type MemberHash struct {
	Member MemberID
	// Unknown is why the member gave no hash. If it is set, no field below is.
	Unknown string
	Hash    uint32
	// Revision and Compacted are the ends of the history that was hashed.
	Revision, Compacted int64
	// Short is true if the member's linearizable read gave a lower revision than another member had given before. No lag explains that, so the
	// member has applied the same log to different data.
	Short bool
}

// Poll says whose hashes are compared when a snapshot is taken.
type Poll struct {
	// Voters are those that serve, in the order in which they are preferred as the snapshot's source.
	Voters []ClientAnswer
	// Majority is the quorum of all voters, whether they serve or not.
	Majority int
	// Doubts say what already speaks against a member's data. Only a majority's hashes overrule that.
	Doubts map[MemberID]string
}

// SnapshotSource is a voter, with what is recorded of a snapshot that is taken from it.
type SnapshotSource struct {
	Witness
	Verdict Verdict
	Finding string
	// Agreed and Diverged are as in Snapshot.
	Agreed, Diverged []MemberID
}

// Judge returns the voters that a snapshot may be taken from, the most trustworthy first.
// It leaves out each voter whose hash differs from one that a majority has.
func (p Poll) Judge(hashes []MemberHash) []SnapshotSource {
	var sources []SnapshotSource
	var agreed, diverged []MemberID
	for _, a := range p.Voters {
		source := SnapshotSource{Witness: Witness{ID: a.Member, URL: a.URL}, Verdict: SnapshotSuspect}
		own := hashOf(hashes, a.Member)
		same, rivals := p.sides(hashes, own)
		// Two versions of etcd can hash the same data differently.
		sure := slices.DeleteFunc(slices.Clone(rivals), func(r ClientAnswer) bool {
			return r.Version != a.Version && hashOf(hashes, r.Member).Short == own.Short
		})
		outvoted := slices.ContainsFunc(rivals, func(r ClientAnswer) bool {
			agreeing, _ := p.sides(hashes, hashOf(hashes, r.Member))
			return len(agreeing) >= p.Majority
		})
		switch doubt := p.Doubts[a.Member]; {
		case outvoted:
			if len(sure) > 0 {
				diverged = append(diverged, a.Member)
			}
			continue
		case p.Majority > 1 && len(same) >= p.Majority, p.Majority == 1 && doubt == "":
			source.Verdict, agreed = SnapshotAgreed, append(agreed, a.Member)
		case len(sure) > 0:
			source.Finding = fmt.Sprintf("the hashes of members %s and %s differed, and no majority agreed", a.Member, sure[0].Member)
		case doubt != "":
			source.Finding = doubt
		case own.Unknown != "":
			source.Verdict, source.Finding = SnapshotNotCompared, fmt.Sprintf("member %s gave no hash: %s", a.Member, own.Unknown)
		default:
			source.Verdict, source.Finding = SnapshotNotCompared, fmt.Sprintf("too few voters gave a hash that can be compared with member %s's", a.Member)
		}
		sources = append(sources, source)
	}
	for i := range sources {
		sources[i].Agreed, sources[i].Diverged = agreed, diverged
	}
	slices.SortStableFunc(sources, func(a, b SnapshotSource) int { return b.Verdict.Trust() - a.Verdict.Trust() })
	return sources
}

// sides returns the voters that have that hash, and those that have another hash of the same stretch of history.
func (p Poll) sides(hashes []MemberHash, own MemberHash) (same, other []ClientAnswer) {
	for _, a := range p.Voters {
		switch h := hashOf(hashes, a.Member); {
		case own.Unknown != "" || h.Unknown != "" || h.Revision != own.Revision || h.Compacted != own.Compacted:
		case h.Hash == own.Hash && h.Short == own.Short:
			same = append(same, a)
		default:
			other = append(other, a)
		}
	}
	return same, other
}

func hashOf(hashes []MemberHash, id MemberID) MemberHash {
	if i := slices.IndexFunc(hashes, func(h MemberHash) bool { return h.Member == id }); i >= 0 {
		return hashes[i]
	}
	return MemberHash{Member: id, Unknown: "the member was not asked"}
}
