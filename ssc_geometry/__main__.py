from ssc_geometry.cli import main

raise SystemExit(main())
