package world

// Payload is the part of a step that only some actions have. Each accessor of Step below returns nil for a step with another payload.
type Payload interface{ isPayload() }

func (*HostChange) isPayload()        {}
func (*CertificateChange) isPayload() {}
func (*MemberChange) isPayload()      {}
func (*Decision) isPayload()          {}
func (*Salvage) isPayload()           {}
func (*SubnetChange) isPayload()      {}
func (*MachineChange) isPayload()     {}
func (*SnapshotRequest) isPayload()   {}
func (*Dismissal) isPayload()         {}
func (*Defragmentation) isPayload()   {}

// HostChange is what a step does to one data dir.
type HostChange struct {
	HostSpec    HostSpec
	ChangeCount uint64
	// Holds is what the data dir must still hold, once the data dir is locked.
	Holds Disk
	// Deleted is Host.Deleted as it was observed. If PutBack is true, those files are copied back into the data dir before etcd is stopped.
	Deleted *OpenFiles
	PutBack bool
	// Marker is the marker that the data dir has afterwards.
	Marker *HostMarker
	Launch *Launch
	// Former is what a restarted member ran with, to go back to if it does not start.
	Former *MemberConfig
	// StaysStopped is true for a stop that must outlast a reboot.
	StaysStopped bool
	// Kill is true for a stop that gives the member's clients no time to finish.
	Kill bool
	// Paths are the quarantined data to delete or to move.
	Paths []string
}

// CertificateChange issues certificates, or puts the former certificates back.
type CertificateChange struct {
	// Host is nil for Quorate's own certificate, which is on the management host.
	Host     *HostChange
	Requests []CertificateRequest
}

// MemberChange has the peer URLs of a member that is added, awaited or moved.
type MemberChange struct {
	PeerURLs []string
}

// Decision changes nothing but what Quorate remembers.
type Decision struct {
	Memory Memory
	// Starts are first prepared on their hosts, to show that the members of a serving cluster can be started again before it is given up.
	Starts []HostChange
}

// PayloadOf returns the step's payload if that is a *T, and nil otherwise.
func PayloadOf[T any, P interface {
	*T
	Payload
}](s Step) P {
	payload, _ := s.Payload.(P)
	return payload
}

// Subnet returns the change to a subnet record.
func (s Step) Subnet() *SubnetChange { return PayloadOf[SubnetChange](s) }

// Machine returns the change to a machine or its Node.
func (s Step) Machine() *MachineChange { return PayloadOf[MachineChange](s) }

// Salvage returns what a step of a recovery works on.
func (s Step) Salvage() *Salvage { return PayloadOf[Salvage](s) }

// Host returns the change to the host that the step works on.
func (s Step) Host() *HostChange {
	switch p := s.Payload.(type) {
	case *HostChange:
		return p
	case *CertificateChange:
		return p.Host
	case *TrustChange:
		return p.Host
	case *Salvage:
		return p.Host
	case *Installation:
		return p.Host
	case *HostWork:
		return p.Host
	}
	return nil
}

// Launch returns the start of etcd that the step ends with.
func (s Step) Launch() *Launch {
	if change := s.Host(); change != nil {
		return change.Launch
	}
	return nil
}

// Memory returns what is remembered once the step is done.
func (s Step) Memory() *Memory {
	switch p := s.Payload.(type) {
	case *Decision:
		return &p.Memory
	case *Salvage:
		return p.Memory
	case *HostWork:
		return p.Memory
	}
	return nil
}

// PeerURLs returns the peer URLs that the step's member has afterwards.
func (s Step) PeerURLs() []string {
	switch p := s.Payload.(type) {
	case *MemberChange:
		return p.PeerURLs
	case *Salvage:
		return p.PeerURLs
	}
	return nil
}

// Requests returns the certificates that the step issues or puts back.
func (s Step) Requests() []CertificateRequest {
	if change := PayloadOf[CertificateChange](s); change != nil {
		return change.Requests
	}
	return nil
}
