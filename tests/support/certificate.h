#ifndef HOTROW_TESTS_SUPPORT_CERTIFICATE_H_
#define HOTROW_TESTS_SUPPORT_CERTIFICATE_H_

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace hotrow::test {

// Writes a self-signed certificate, which is its own CA file, and its key.
struct Certificate {
  explicit Certificate(const std::string& stem, const char* names = "IP:127.0.0.1",
                       long seconds = 3600)
      : cert(stem + ".pem"), key(stem + ".key") {
    const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> pair(
        EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
    const std::unique_ptr<X509, decltype(&X509_free)> made(X509_new(), X509_free);
    X509* const x509 = made.get();
    X509_set_version(x509, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(x509), -3600);
    X509_gmtime_adj(X509_getm_notAfter(x509), seconds);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), "O", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>("hotrow tests"), -1, -1, 0);
    X509_set_issuer_name(x509, X509_get_subject_name(x509));
    X509_set_pubkey(x509, pair.get());
    X509_EXTENSION* const extension =
        X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names);
    X509_add_ext(x509, extension, -1);
    X509_EXTENSION_free(extension);
    X509_sign(x509, pair.get(), EVP_sha256());

    using File = std::unique_ptr<BIO, decltype(&BIO_free)>;
    const File cert_file(BIO_new_file(cert.c_str(), "w"), BIO_free);
    const File key_file(BIO_new_file(key.c_str(), "w"), BIO_free);
    if (PEM_write_bio_X509(cert_file.get(), x509) != 1 ||
        PEM_write_bio_PrivateKey(key_file.get(), pair.get(), nullptr, nullptr, 0, nullptr,
                                 nullptr) != 1) {
      throw std::runtime_error("cannot write " + cert);
    }
  }

  std::string cert;
  std::string key;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_CERTIFICATE_H_
