package objfile

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	_ "crypto/sha256" // for crypto.Hash
	_ "crypto/sha512"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// signatureHeader is where a server gives the signature that a file had in its package, in hexadecimal.
const signatureHeader = "X-Debuginfod-Imasignature"

// imaHashes has the algorithms by the kernel's numbers.
var imaHashes = map[byte]crypto.Hash{4: crypto.SHA256, 5: crypto.SHA384, 6: crypto.SHA512, 7: crypto.SHA224}

// verifySignature checks a file against a signature of IMA: a type, a version, an algorithm, four bytes of a key's id, two of length, and the rest.
func verifySignature(data []byte, text string) error {
	const header, digitalSignature, version = 9, 3, 2
	signature, err := hex.DecodeString(text)
	switch {
	case text == "":
		return errors.New("ima:enforcing was asked, and it is not signed")
	case err != nil || len(signature) <= header || signature[0] != digitalSignature || signature[1] != version || imaHashes[signature[2]] == 0:
		return errors.New("ima:enforcing was asked, and its signature is of a kind that is not known")
	}
	algorithm := imaHashes[signature[2]]
	hash := algorithm.New()
	hash.Write(data)
	digest := hash.Sum(nil)
	dirs := cmp.Or(os.Getenv("DEBUGINFOD_IMA_CERT_PATH"), "/etc/keys/ima")
	for _, certificate := range certificates(dirs) {
		switch key := certificate.PublicKey.(type) {
		case *rsa.PublicKey:
			if rsa.VerifyPKCS1v15(key, algorithm, digest, signature[header:]) == nil {
				return nil
			}
		case *ecdsa.PublicKey:
			if ecdsa.VerifyASN1(key, digest, signature[header:]) {
				return nil
			}
		}
	}
	return fmt.Errorf("ima:enforcing was asked, and no certificate in %s vouches for it; see DEBUGINFOD_IMA_CERT_PATH", dirs)
}

// certificates returns those in a list of directories, in PEM or DER. What cannot be read vouches for nothing.
func certificates(dirs string) (all []*x509.Certificate) {
	for _, dir := range filepath.SplitList(dirs) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			data, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
			if block, _ := pem.Decode(data); block != nil {
				data = block.Bytes
			}
			if certificate, err := x509.ParseCertificate(data); err == nil {
				all = append(all, certificate)
			}
		}
	}
	return all
}
