# The libraries that the client links. The installed package reads this file too.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL 3.0 REQUIRED)
find_package(Protobuf REQUIRED)
pkg_check_modules(tensorstash_codec_libraries REQUIRED IMPORTED_TARGET snappy libzstd libxxhash libhwy libisal)
pkg_check_modules(tensorstash_archive_library REQUIRED IMPORTED_TARGET libarchive)
