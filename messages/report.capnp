@0xc58d3e71b02a9f46;
# What a subscriber wants and is told, where it is in another process.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cuelight::wire");

struct Interest {}
struct Outline {}
struct Report {}
