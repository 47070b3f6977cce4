//! Point-to-point calls and communicators, on each transport of one host.

use trunkline_tests::check_point_to_point;

/// One line for each transport: a name, and the parameters that select it.
macro_rules! transports {
    ($($name:ident: $($parameter:literal = $value:literal),+;)*) => {$(
        #[test]
        fn $name() {
            for ranks in [1, 2, 3, 8] {
                check_point_to_point(ranks, |job| job$(.mca($parameter, $value))+);
            }
        }
    )*};
}

transports! {
    sm: "btl" = "self,sm";
    tcp: "btl" = "self,tcp";
}
