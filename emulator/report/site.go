package report

// Role says what happened at a site.
type Role string

// The roles.
const (
	// RoleCall is the call that the finding is about.
	RoleCall Role = "call"
	// RoleRegistered and RoleLost are where a region was made, and where its pages went.
	RoleRegistered Role = "registered"
	RoleLost       Role = "lost"
)

// Site is a place in a program.
type Site struct {
	Role Role `json:"role"`
	// Frames are the calls that were under way, innermost first.
	Frames []Frame `json:"frames"`
}

// Frame is one call. What the module's file does not tell is left empty.
type Frame struct {
	// Module is the path of the program or library, and Offset the call's address in that file.
	Module string `json:"module"`
	Offset uint64 `json:"offset"`
	// BuildID is that of the module as it was loaded, in hexadecimal.
	BuildID  string `json:"build_id,omitempty"`
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
}
