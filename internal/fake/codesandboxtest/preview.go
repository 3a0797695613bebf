package codesandboxtest

import (
	"crypto/rand"
	"net/http"
	"time"
)

// privacyPrivate is the only privacy level that hides a sandbox's files. The
// universal template is public, and a fork inherits its source's level by default.
const privacyPrivate = 2

func createPreviewToken(v *vm, b body) (int, any) {
	token := "prv_v1_" + rand.Text()
	v.previewTokens[token] = b.ExpiresAt
	return http.StatusCreated, object{"sandbox_id": v.ID, "token": object{
		"token": token, "token_id": "prv_1", "token_prefix": token[:10], "expires_at": b.ExpiresAt, "last_used_at": nil,
	}}
}

// IsPreviewAllowed reports whether the preview host would forward a request with header to sandbox id.
func (s *Server) IsPreviewAllowed(id string, header http.Header) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.vms[id]
	expiry, isIssued := v.previewTokens[header.Get("csb-preview-token")]
	isPublic := v.privacy != privacyPrivate || !v.privatePreview
	return isPublic || isIssued && (expiry == nil || time.Now().Before(*expiry))
}

// IsPrivate reports whether only its owner can read the files of sandbox id.
func (s *Server) IsPrivate(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.vms[id].privacy == privacyPrivate
}
